"""One model on two targets. The loops and the exports call this search too."""
