"""The web app: Live, History and Counts. Only `state` may be imported without loading Flask."""
