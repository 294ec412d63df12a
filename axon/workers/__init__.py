"""What runs with nobody asking: schedules, the queue, and the housekeeping that keeps both going."""
