"""Evidence on disk: formats, locks, and readers for users' files."""
