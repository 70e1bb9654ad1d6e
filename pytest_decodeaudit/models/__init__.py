"""Sources of evidence. Only this package imports torch, transformers or an HTTP client."""
