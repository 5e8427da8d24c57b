"""The shower generator and its designs."""
