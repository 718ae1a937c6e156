# Network load balancers: every annotation that release 1.25 applies to them.
---
apiVersion: v1
kind: Service
metadata:
  name: network-plain
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: network-local
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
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
  name: network-internal
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-internal: "true"
spec:
  type: LoadBalancer
  loadBalancerSourceRanges: [10.0.0.0/8]
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: network-udp
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
spec:
  type: LoadBalancer
  ports:
    - {name: dns, port: 53, protocol: UDP}
---
apiVersion: v1
kind: Service
metadata:
  name: network-udp-local
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  loadBalancerSourceRanges: [198.51.100.0/24]
  ports:
    - {name: stun, port: 3478, protocol: UDP}
    - {name: wireguard, port: 51820, protocol: UDP}
---
apiVersion: v1
kind: Service
metadata:
  name: network-many-ports
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
spec:
  type: LoadBalancer
  loadBalancerSourceRanges: [192.0.2.0/24]
  ports:
    - {name: broker-0, port: 9092}
    - {name: broker-1, port: 9093}
    - {name: broker-2, port: 9094}
    - {name: broker-3, port: 9095}
    - {name: broker-4, port: 9096}
    - {name: broker-5, port: 9097}
    - {name: broker-6, port: 9098}
    - {name: broker-7, port: 9099}
---
apiVersion: v1
kind: Service
metadata:
  name: network-ranges
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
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
  name: network-ranges-annotation
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/load-balancer-source-ranges: "203.0.113.0/24,192.0.2.0/24"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: network-tls
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-ssl-cert: "${CERTIFICATE}"
    service.beta.kubernetes.io/aws-load-balancer-ssl-ports: "443"
spec:
  type: LoadBalancer
  ports:
    - {name: http, port: 80}
    - {name: https, port: 443}
---
apiVersion: v1
kind: Service
metadata:
  name: network-tls-policy
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-ssl-cert: "${CERTIFICATE}"
    service.beta.kubernetes.io/aws-load-balancer-ssl-ports: https
    service.beta.kubernetes.io/aws-load-balancer-ssl-negotiation-policy: ELBSecurityPolicy-TLS13-1-2-2021-06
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
  name: network-tls-backend
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-ssl-cert: "${CERTIFICATE}"
    service.beta.kubernetes.io/aws-load-balancer-backend-protocol: ssl
spec:
  type: LoadBalancer
  ports:
    - {port: 8883}
---
apiVersion: v1
kind: Service
metadata:
  name: network-cross-zone
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-cross-zone-load-balancing-enabled: "true"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: network-access-log
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-access-log-enabled: "true"
    service.beta.kubernetes.io/aws-load-balancer-access-log-s3-bucket-name: example-logs
    service.beta.kubernetes.io/aws-load-balancer-access-log-s3-bucket-prefix: prod/network
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: network-health-numbers
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-interval: "10"
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-healthy-threshold: "2"
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-unhealthy-threshold: "2"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: network-health-http
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-protocol: http
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-port: "9091"
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-path: "/ready"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: network-health-https
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-protocol: HTTPS
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-port: traffic-port
spec:
  type: LoadBalancer
  ports:
    - {port: 443}
---
apiVersion: v1
kind: Service
metadata:
  name: network-tags
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-additional-resource-tags: team=search,cost-centre=4711
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: network-subnet-names
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-internal: "true"
    service.beta.kubernetes.io/aws-load-balancer-subnets: "${PRIVATE_SUBNET_NAME_1}, ${PRIVATE_SUBNET_NAME_3}"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: network-elastic-ips
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-eip-allocations: "${ADDRESS_1},${ADDRESS_2},${ADDRESS_3}"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: network-elastic-ip-in-subnet
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-subnets: "${PUBLIC_SUBNET_2}"
    service.beta.kubernetes.io/aws-load-balancer-eip-allocations: "${ADDRESS_4}"
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
# Only the key is asked for.
apiVersion: v1
kind: Service
metadata:
  name: network-selected-nodes
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-target-node-labels: pool
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
# Both names are cut and lose their hyphens in the target group's name.
apiVersion: v1
kind: Service
metadata:
  name: a-name-much-longer-than-eight
  namespace: data-platform-eu
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
spec:
  type: LoadBalancer
  ports:
    - {port: 5432, nodePort: 30032}
