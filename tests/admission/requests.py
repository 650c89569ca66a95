"""Reviews, as the API server would send them."""

import json


def review(new, old=None, *, namespace="team", user="mira", groups=("vision",), operation=None):
    group = new["apiVersion"].rpartition("/")[0]
    request = {
        "uid": "review-1",
        "kind": {"group": group, "version": "v1", "kind": new["kind"]},
        "namespace": namespace,
        "operation": operation or ("UPDATE" if old else "CREATE"),
        "userInfo": {"username": user, "groups": groups},
        "object": new,
        "oldObject": old,
    }
    body = {"kind": "AdmissionReview", "apiVersion": "admission.k8s.io/v1", "request": request}
    return json.dumps(body).encode()
