// The ppl language.
//
// No decision looks more than three tokens ahead, so parsing takes linear time. `End` ends a
// statement; interp/language/syntax/lexer.cpp drops the newlines that don't.
grammar Ppl;

file           : statement? (End statement?)* EOF ;
loneExpression : expr End? EOF ;

// Statements

statement  : definition | block | moduleDef | importFile | test ;
definition : let | function ;
block      : model | settings | recompute | layout ;

let        : 'let' name '=' expr ;
function   : 'fn' name parameters body ;
parameters : '(' (parameter (',' parameter)* ','?)? ')' ;
parameter  : name ('=' expr)? ;
body       : '=' expr | sequence ;

moduleDef  : 'module' name parameters '{' member? (End member?)* '}' ;
member     : definition | layout | forward ;
forward    : 'forward' parameters body ;

importFile : 'import' String ;

test       : 'test' String '{' step? (End step?)* '}' ;
step       : definition | expect ;
expect     : 'expect' expr ;

model      : 'model' expr ;

settings   : blockName '{' setting? (End setting?)* '}' ;
setting    : name '=' expr ;

recompute     : 'recompute' '{' recomputeRule? (End recomputeRule?)* '}' ;
recomputeRule : each | keep | 'fit' ;
each          : ('each' | 'offload') name ('where' expr)? ;
keep          : 'keep' count? ops=chain ('after' after=chain)? ('before' before=chain)? ;
count         : '-'? Integer | group ;
chain         : name ('->' name)* ;

// In `along AXIS in N parts`, `AXIS in N` parses as one expression, which `parts` takes apart.
layout     : 'layout' '{' split? (End split?)* '}' ;
split      : 'split' globs+=expr (',' globs+=expr)* 'along' axis=expr 'parts'? 'over' name ;

// Expressions, tightest first

expr
  : primary
  | left=expr arguments
  | left=expr op='.' word
  | left=expr op='[' right=expr ']'
  | <assoc=right> left=expr op='**' right=expr
  | op='-' right=expr
  | left=expr op=('*' | '/' | '//' | '%') right=expr
  | left=expr op=('+' | '-') right=expr
  | left=expr op='..' right=expr
  | left=expr op=('==' | '!=' | '<' | '<=' | '>' | '>=' | 'in') right=expr
  | op='not' right=expr
  | left=expr op='and' right=expr
  | left=expr op='or' right=expr
  ;

primary
  : (Integer | Float | Size | String | 'true' | 'false' | 'none')
  | name
  | group
  | list
  | braces
  | conditional
  | lambda
  | with
  ;

arguments   : '(' (argument (',' argument)* ','?)? ')' ;
argument    : (name '=')? expr ;

group       : '(' expr ')' ;
list        : '[' (expr (forClause (forClause | ifClause)* | (',' expr)* ','?))? ']' ;
forClause   : 'for' name 'in' expr ;
ifClause    : 'if' expr ;

braces      : record | sequence ;
record      : '{' (field ((',' | End) field)* (',' | End)?)? '}' ;
field       : (word | String) ':' expr ;
sequence    : '{' (definition End+)* expr End* '}' ;

// The expression that ends a conditional or a lambda reaches as far to the right as it can.
conditional : 'if' expr ('then' expr 'else' expr | sequence 'else' (sequence | conditional)) ;
lambda      : 'fn' parameters body ;
with        : 'with' '{' block? (End block?)* '}' ;

// Words. Block and rule words are keywords only in their own position.

blockName
  : Name | 'expect' | 'forward' | 'split' | 'along' | 'parts' | 'over'
  | 'each' | 'where' | 'keep' | 'after' | 'before' | 'fit' | 'offload'
  ;
name
  : blockName | ('model' | 'module' | 'import' | 'test' | 'recompute' | 'layout')
  ;
word
  : name
  | ('let' | 'fn' | 'if' | 'then' | 'else' | 'for' | 'in' | 'and' | 'or' | 'not'
     | 'true' | 'false' | 'none' | 'with')
  ;

// Tokens. interp/language/syntax/lexer.h counts on the order: reserved words, other keywords, Name.

Let : 'let' ;    Fn : 'fn' ;        If : 'if' ;        Then : 'then' ;  Else : 'else' ;
For : 'for' ;    In : 'in' ;        And : 'and' ;      Or : 'or' ;      Not : 'not' ;
True : 'true' ;  False : 'false' ;  None : 'none' ;    With : 'with' ;

Model : 'model' ;    Module : 'module' ;        Import : 'import' ;  Test : 'test' ;
Expect : 'expect' ;  Forward : 'forward' ;      Layout : 'layout' ;  Split : 'split' ;
Along : 'along' ;    Parts : 'parts' ;          Over : 'over' ;      Each : 'each' ;
Where : 'where' ;    Recompute : 'recompute' ;  Keep : 'keep' ;      After : 'after' ;
Before : 'before' ;  Fit : 'fit' ;              Offload : 'offload' ;

Name    : Letter (Letter | Digit)* ;
Integer : Digits ;
Float   : Digits? '.' Digits Exponent? | Digits Exponent ;
Size    : (Integer | Float) Name ;
String  : OpenString '"' ;

OpenParen : '(' ;   OpenBracket : '[' ;   OpenBrace : '{' ;
CloseParen : ')' ;  CloseBracket : ']' ;  CloseBrace : '}' ;

Power : '**' ;  Times : '*' ;      Divide : '/' ;  FloorDivide : '//' ;  Modulo : '%' ;
Plus : '+' ;    Minus : '-' ;      Range : '..' ;  Dot : '.' ;           Arrow : '->' ;
Equal : '==' ;  NotEqual : '!=' ;  Less : '<' ;    LessEqual : '<=' ;    Greater : '>' ;
GreaterEqual : '>=' ;              Assign : '=' ;  Comma : ',' ;         Colon : ':' ;

End     : [\n;] ;
Space   : [ \t\r]+ -> skip ;
Comment : '#' ~'\n'* -> skip ;

// No rule takes these two. As tokens, they let interp/language/syntax/explain.cpp report every mistake.
OpenString : '"' (~["\\\n] | '\\' ~'\n')* ;
Stray      : '&&' | '||' | '\'' ~['\n]* '\'' | . ;

fragment Digit    : [0-9] ;
fragment Digits   : Digit ('_'? Digit)* ;
fragment Exponent : [eE] [+\-]? Digits ;

// Unicode's blocks of scripts, without those of spaces, punctuation and symbols: a no-break space
// or a curly quote pasted from a web page must not pass for part of a name.
fragment Letter
  : [a-zA-Z_\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u1FFF\u2070-\u209F\u2100-\u214F\u2C00-\u2DFF]
  | [\u3005\u3040-\uD7FF\uF900-\uFDCF\uFE70-\uFEFC\uFF66-\uFFDC]
  | [\u{10000}-\u{1EFFF}\u{20000}-\u{3FFFF}]
  ;
