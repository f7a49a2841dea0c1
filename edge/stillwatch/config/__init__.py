"""Site file schema and parser, and the paths of state files."""
