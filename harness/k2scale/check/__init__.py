"""`check`: whether an HLG will build, before it is built."""
