"""Pictures, drawn with no display and no GL."""
