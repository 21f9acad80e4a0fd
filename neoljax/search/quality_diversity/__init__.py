"""Quality-diversity searches, which keep the best genome in each cell of a descriptor space."""
