"""From a symptom to the nodes that cause it, and their proof. Start at `inquiry`."""
