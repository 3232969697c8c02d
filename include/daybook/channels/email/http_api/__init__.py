"""Sends e-mail through the HTTP APIs of hosted providers."""
