"""One executor for fits and sweeps: this process with local workers, or a Dask cluster."""
