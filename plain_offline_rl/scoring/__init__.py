"""Playing episodes, to score a policy or to film it."""
