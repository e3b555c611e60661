"""The trainer, with its data, optimizer, hooks and launcher."""
