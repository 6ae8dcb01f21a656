"""What happens to events between their source and the recorder."""
