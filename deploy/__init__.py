"""Installation and maintenance of stillwatch on devices over SSH."""
