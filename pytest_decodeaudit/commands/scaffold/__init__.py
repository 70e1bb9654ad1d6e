"""What `decodeaudit init` finds out about a model and a file, and the files that it writes."""
