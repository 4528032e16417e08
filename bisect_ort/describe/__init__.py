"""What the runs showed, as the immutable `Diagnosis` that outlives the scratch folder. Runs nothing."""
