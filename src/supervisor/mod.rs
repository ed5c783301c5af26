//! Runs pods as the kubelet does, on a runtime that the agent brings.
