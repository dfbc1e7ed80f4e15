"""From text to a syntax tree: the lexer, the preprocessor and the parser."""
