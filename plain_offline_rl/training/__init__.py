"""What surrounds a script's training: its flags, checks, records and faster modes."""
