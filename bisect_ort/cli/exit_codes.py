"""What the commands exit with."""

AGREE, FAULT, BAD_INPUT, NOISE, INCONCLUSIVE, INTERRUPTED = 0, 1, 2, 3, 4, 130
OF_VERDICT = {"agree": AGREE, "fault": FAULT, "error": BAD_INPUT, "noise": NOISE, "inconclusive": INCONCLUSIVE}
