"""The look-ahead audit of rules, features and sizing steps."""
