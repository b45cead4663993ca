"""Many ranks on one server."""
