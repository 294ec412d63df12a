"""What lets a stopped run go on: the journal, replay and recovery."""
