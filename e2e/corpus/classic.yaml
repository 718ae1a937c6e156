# Classic load balancers: every annotation that release 1.25 applies to them.
---
apiVersion: v1
kind: Service
metadata:
  name: classic-plain
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: classic-local
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  ports:
    - {name: http, port: 80}
    - {name: https, port: 443}
---
apiVersion: v1
kind: Service
metadata:
  name: classic-internal
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-internal: "true"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
# The value that early documentation recommended.
apiVersion: v1
kind: Service
metadata:
  name: classic-internal-cidr
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-internal: "0.0.0.0/0"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: classic-not-internal
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-internal: "false"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: classic-many-ports
spec:
  type: LoadBalancer
  ports:
    - {name: smtp, port: 25}
    - {name: pop3, port: 110}
    - {name: imap, port: 143}
    - {name: smtps, port: 465}
    - {name: submission, port: 587}
    - {name: imaps, port: 993}
    - {name: pop3s, port: 995}
    - {name: sieve, port: 4190}
---
# The last range has host bits set.
apiVersion: v1
kind: Service
metadata:
  name: classic-ranges
spec:
  type: LoadBalancer
  loadBalancerSourceRanges: [192.0.2.0/24, 198.51.100.7/32, 10.1.2.3/16]
  ports:
    - {name: http, port: 80}
    - {name: https, port: 443}
---
apiVersion: v1
kind: Service
metadata:
  name: classic-ranges-annotation
  annotations:
    service.beta.kubernetes.io/load-balancer-source-ranges: "192.0.2.0/24, 203.0.113.0/24"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: classic-http
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-backend-protocol: http
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
# Without ssl-ports, every port is secured.
apiVersion: v1
kind: Service
metadata:
  name: classic-tls-everywhere
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-ssl-cert: "${CERTIFICATE}"
spec:
  type: LoadBalancer
  ports:
    - {name: https, port: 443}
    - {name: admin, port: 8443}
---
apiVersion: v1
kind: Service
metadata:
  name: classic-https-offload
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-ssl-cert: "${CERTIFICATE}"
    service.beta.kubernetes.io/aws-load-balancer-ssl-ports: "443"
    service.beta.kubernetes.io/aws-load-balancer-backend-protocol: http
    service.beta.kubernetes.io/aws-load-balancer-ssl-negotiation-policy: ELBSecurityPolicy-TLS-1-2-2017-01
spec:
  type: LoadBalancer
  ports:
    - {name: http, port: 80}
    - {name: https, port: 443}
---
apiVersion: v1
kind: Service
metadata:
  name: classic-https-backend
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-ssl-cert: "${CERTIFICATE}"
    service.beta.kubernetes.io/aws-load-balancer-ssl-ports: https,8443
    service.beta.kubernetes.io/aws-load-balancer-backend-protocol: https
spec:
  type: LoadBalancer
  ports:
    - {name: http, port: 80}
    - {name: https, port: 443}
    - {name: admin, port: 8443}
---
apiVersion: v1
kind: Service
metadata:
  name: classic-ssl-backend
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-ssl-cert: "${CERTIFICATE}"
    service.beta.kubernetes.io/aws-load-balancer-ssl-ports: "*"
    service.beta.kubernetes.io/aws-load-balancer-backend-protocol: ssl
spec:
  type: LoadBalancer
  ports:
    - {port: 5671}
---
apiVersion: v1
kind: Service
metadata:
  name: classic-proxy-protocol
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-proxy-protocol: "*"
spec:
  type: LoadBalancer
  ports:
    - {name: http, port: 80}
    - {name: https, port: 443}
---
apiVersion: v1
kind: Service
metadata:
  name: classic-attributes
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-cross-zone-load-balancing-enabled: "true"
    service.beta.kubernetes.io/aws-load-balancer-connection-draining-enabled: "True"
    service.beta.kubernetes.io/aws-load-balancer-connection-draining-timeout: "120"
    service.beta.kubernetes.io/aws-load-balancer-connection-idle-timeout: "3600"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: classic-access-log
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-access-log-enabled: "true"
    service.beta.kubernetes.io/aws-load-balancer-access-log-emit-interval: "5"
    service.beta.kubernetes.io/aws-load-balancer-access-log-s3-bucket-name: example-logs
    service.beta.kubernetes.io/aws-load-balancer-access-log-s3-bucket-prefix: prod/classic
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: classic-health-numbers
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-interval: "20"
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-timeout: "4"
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-healthy-threshold: "3"
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-unhealthy-threshold: "4"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: classic-health-http
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-protocol: HTTP
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-port: "10254"
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-path: "/ready"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: classic-local-traffic-port
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-port: traffic-port
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-path: "/ping"
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: classic-tags
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-additional-resource-tags: "team=payments, env=prod,audited"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: classic-subnet-ids
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-subnets: "${PUBLIC_SUBNET_1},${PUBLIC_SUBNET_2}"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: classic-selected-nodes
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-target-node-labels: pool=edge
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: classic-supplied-group
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-security-groups: "${GROUP_1}"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
# Shares its group, and so its node rule, with the Service above.
apiVersion: v1
kind: Service
metadata:
  name: classic-supplied-group-shared
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-security-groups: "${GROUP_1}"
spec:
  type: LoadBalancer
  ports:
    - {port: 8080}
---
apiVersion: v1
kind: Service
metadata:
  name: classic-extra-group
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-extra-security-groups: "${GROUP_2}"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: classic-supplied-and-extra
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-security-groups: "${GROUP_3}"
    service.beta.kubernetes.io/aws-load-balancer-extra-security-groups: "${GROUP_2}"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
