//! Writes pod statuses to the Kubernetes API.
