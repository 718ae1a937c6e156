# What users of three ingress controllers typically apply on AWS.
---
apiVersion: v1
kind: Service
metadata:
  name: ingress-nginx-controller
  namespace: ingress-nginx
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-backend-protocol: tcp
    service.beta.kubernetes.io/aws-load-balancer-cross-zone-load-balancing-enabled: "true"
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  ipFamilyPolicy: SingleStack
  ipFamilies: [IPv4]
  ports:
    - {name: http, port: 80, targetPort: http, appProtocol: http}
    - {name: https, port: 443, targetPort: https, appProtocol: https}
---
# TLS ends at the load balancer. The idle timeout is habitual, though an NLB has none.
apiVersion: v1
kind: Service
metadata:
  name: ingress-nginx-tls
  namespace: ingress-nginx
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-ssl-cert: "${CERTIFICATE}"
    service.beta.kubernetes.io/aws-load-balancer-ssl-ports: https
    service.beta.kubernetes.io/aws-load-balancer-connection-idle-timeout: "60"
    service.beta.kubernetes.io/aws-load-balancer-cross-zone-load-balancing-enabled: "true"
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  ports:
    - {name: http, port: 80, targetPort: tohttps}
    - {name: https, port: 443, targetPort: http}
---
# The older layer-4 set-up.
apiVersion: v1
kind: Service
metadata:
  name: ingress-nginx-classic
  namespace: ingress-nginx
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-proxy-protocol: "*"
    service.beta.kubernetes.io/aws-load-balancer-connection-idle-timeout: "60"
spec:
  type: LoadBalancer
  ports:
    - {name: http, port: 80, targetPort: http, appProtocol: http}
    - {name: https, port: 443, targetPort: https, appProtocol: https}
---
apiVersion: v1
kind: Service
metadata:
  name: istio-ingressgateway
  namespace: istio-system
spec:
  type: LoadBalancer
  ports:
    - {name: status-port, port: 15021}
    - {name: http2, port: 80, targetPort: 8080}
    - {name: https, port: 443, targetPort: 8443}
---
apiVersion: v1
kind: Service
metadata:
  name: istio-ingressgateway-nlb
  namespace: istio-system
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-ssl-cert: "${CERTIFICATE}"
    service.beta.kubernetes.io/aws-load-balancer-ssl-ports: "443"
    service.beta.kubernetes.io/aws-load-balancer-backend-protocol: tcp
spec:
  type: LoadBalancer
  ports:
    - {name: status-port, port: 15021}
    - {name: http2, port: 80, targetPort: 8080}
    - {name: https, port: 443, targetPort: 8443}
---
apiVersion: v1
kind: Service
metadata:
  name: istio-eastwestgateway
  namespace: istio-system
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-internal: "true"
spec:
  type: LoadBalancer
  ports:
    - {name: status-port, port: 15021}
    - {name: tls, port: 15443}
    - {name: tls-istiod, port: 15012}
    - {name: tls-webhook, port: 15017}
---
apiVersion: v1
kind: Service
metadata:
  name: traefik
  namespace: traefik
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    external-dns.alpha.kubernetes.io/hostname: www.example.com
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  ports:
    - {name: web, port: 80, targetPort: web}
    - {name: websecure, port: 443, targetPort: websecure}
---
apiVersion: v1
kind: Service
metadata:
  name: traefik-classic
  namespace: traefik
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-ssl-cert: "${CERTIFICATE}"
    service.beta.kubernetes.io/aws-load-balancer-ssl-ports: websecure
    service.beta.kubernetes.io/aws-load-balancer-backend-protocol: http
spec:
  type: LoadBalancer
  ports:
    - {name: web, port: 80, targetPort: web}
    - {name: websecure, port: 443, targetPort: websecure}
