"""Loading of model and detector directories, and construction of pipelines from them."""
