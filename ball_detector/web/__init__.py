"""The web page and its server, which reach the detectors through a `DetectorBackend`."""
