"""The stages of a turn. `axon.turn.loop` puts them in order."""
