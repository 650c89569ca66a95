"""The admission webhook. `controller.AdmissionController` joins its parts."""
