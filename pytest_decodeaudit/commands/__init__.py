"""The `decodeaudit` command."""
