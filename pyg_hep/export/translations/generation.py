"""Translations for the shower generators."""
