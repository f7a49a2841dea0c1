"""`stillwatch-trainer review`: the events of given clips in the History screen, whose verdicts become labels."""
