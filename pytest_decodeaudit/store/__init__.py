"""Evidence on disk: its formats, and the locks that guard it."""
