"""The setup page, a local web application for editing a site file with a live preview of each camera."""
