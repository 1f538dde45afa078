"""Importers of models from other frameworks. Each loads its framework when it is first used."""
