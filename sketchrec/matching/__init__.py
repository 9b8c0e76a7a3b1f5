"""A model at work: embed, score, synthesize."""
