# Annotations that the Go controller gained after release 1.25.
---
apiVersion: v1
kind: Service
metadata:
  name: newer-target-group-attributes
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-target-group-attributes: "preserve_client_ip.enabled=false,proxy_protocol_v2.enabled=true"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: newer-private-addresses
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-internal: "true"
    service.beta.kubernetes.io/aws-load-balancer-private-ipv4-addresses: "10.0.48.200,10.0.64.200,10.0.80.200"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
