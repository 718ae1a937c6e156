# Settings that the Go controller ignores or misreads without a word.
---
apiVersion: v1
kind: Service
metadata:
  name: misread-scheme
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-scheme: internal
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
# The space hides 8443 from it.
apiVersion: v1
kind: Service
metadata:
  name: misread-ssl-ports
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-ssl-cert: "${CERTIFICATE}"
    service.beta.kubernetes.io/aws-load-balancer-ssl-ports: "443, 8443"
spec:
  type: LoadBalancer
  ports:
    - {name: https, port: 443}
    - {name: admin, port: 8443}
---
# It cuts the value at the second equals sign.
apiVersion: v1
kind: Service
metadata:
  name: misread-tag-value
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-additional-resource-tags: query=a=b
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: misread-proxy-protocol
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-proxy-protocol: "*"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: misread-health-timeout
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-timeout: "6"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: misread-supplied-group
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-security-groups: "${GROUP_2}"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
