"""The HTTP API and web page of `mien serve`."""
