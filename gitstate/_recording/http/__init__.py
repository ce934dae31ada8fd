"""HTTP requests to model servers, recorded and replayed."""
