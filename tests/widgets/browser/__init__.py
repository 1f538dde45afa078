"""The views in real JupyterLab. A package, so that one server and one page serve just these tests."""
