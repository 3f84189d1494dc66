// Of libstdc++ 12, ppl needs only condition_variable::wait. That release gave it a new version, so
// that a waiting thread can be cancelled, which ppl never does. The linker sends its calls through
// here to the old one, and the executables then start on a machine with release 11.

extern "C" {

void old_wait(void* condition, void* lock);
asm(".symver old_wait, " WAIT_SYMBOL "@GLIBCXX_3.4.11");

void wrap_wait(void* condition, void* lock) asm("__wrap_" WAIT_SYMBOL);
void wrap_wait(void* condition, void* lock) { old_wait(condition, lock); }
}
