"""What a log alone can tell about itself, and about the policies that were trained on it."""
