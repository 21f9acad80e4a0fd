"""Evolution strategies over genomes of fixed topology, from evosax."""
