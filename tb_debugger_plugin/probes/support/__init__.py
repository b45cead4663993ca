"""What every probe stands on: patches, frames, the error boundary and the process's context."""
