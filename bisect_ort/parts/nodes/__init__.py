"""One model on two targets: its nodes are the parts."""
