# Services for which neither controller builds anything.
---
apiVersion: v1
kind: Service
metadata:
  name: foreign-external
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: external
    service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: ip
    service.beta.kubernetes.io/aws-load-balancer-scheme: internet-facing
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: foreign-nlb-ip
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb-ip
spec:
  type: LoadBalancer
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: foreign-class
spec:
  type: LoadBalancer
  loadBalancerClass: service.k8s.aws/nlb
  ports:
    - {port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: foreign-node-port
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
spec:
  type: NodePort
  ports:
    - {port: 80}
