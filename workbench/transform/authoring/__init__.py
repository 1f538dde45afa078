"""What users write passes with."""

__all__: list[str] = []
