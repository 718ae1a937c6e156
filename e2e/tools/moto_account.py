"""Furnish or read a moto account, printing JSON: TASK URL REGION CLUSTER_ID"""

import base64
import json
import re
import sys

import boto3

task, url, region, cluster_id = sys.argv[1:]
session = boto3.Session("harness", "dummy", region_name=region)
ec2, elb, elbv2 = (session.client(name, endpoint_url=url) for name in ("ec2", "elb", "elbv2"))


def tagged(resource_type):
    tags = [{"Key": f"kubernetes.io/cluster/{cluster_id}", "Value": "owned"}]
    return {"TagSpecifications": [{"ResourceType": resource_type, "Tags": tags}]}


def furnish():
    """A VPC with a public subnet and an instance in each of three zones."""
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    gateway = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
    ec2.attach_internet_gateway(InternetGatewayId=gateway, VpcId=vpc)
    table = ec2.create_route_table(VpcId=vpc)["RouteTable"]["RouteTableId"]
    ec2.create_route(RouteTableId=table, DestinationCidrBlock="0.0.0.0/0", GatewayId=gateway)
    group = ec2.create_security_group(
        GroupName="nodes", Description="nodes", VpcId=vpc, **tagged("security-group")
    )["GroupId"]
    image = ec2.describe_images(Owners=["amazon"])["Images"][0]["ImageId"]

    machines = []
    for index, letter in enumerate("abc"):
        zone = region + letter
        subnet = ec2.create_subnet(
            VpcId=vpc, CidrBlock=f"10.0.{index}.0/24", AvailabilityZone=zone, **tagged("subnet")
        )["Subnet"]["SubnetId"]
        ec2.associate_route_table(RouteTableId=table, SubnetId=subnet)
        launched = ec2.run_instances(
            ImageId=image,
            MinCount=1,
            MaxCount=1,
            SubnetId=subnet,
            SecurityGroupIds=[group],
            **tagged("instance"),
        )
        machines.append({"id": launched["Instances"][0]["InstanceId"], "zone": zone})
    return {"cloud": {"url": url, "vpc": vpc, "subnet": subnet}, "machines": machines}


def load_balancer(described, kind, subnets, listeners):
    return {
        "name": described["LoadBalancerName"],
        "kind": kind,
        "hostname": described["DNSName"],
        "groups": described.get("SecurityGroups", []),
        "ranges": [it["CidrBlock"] for it in ec2.describe_subnets(SubnetIds=subnets)["Subnets"]],
        "listeners": listeners,
    }


def classic(described):
    listeners = [
        {
            "port": it["Listener"]["LoadBalancerPort"],
            "node_port": it["Listener"]["InstancePort"],
            "health_check": described.get("HealthCheck", {}).get("Target", ""),
            "targets": [instance["InstanceId"] for instance in described["Instances"]],
        }
        for it in described["ListenerDescriptions"]
    ]
    return load_balancer(described, "classic", described["Subnets"], listeners)


def network_listener(listener):
    arn = listener["DefaultActions"][0]["TargetGroupArn"]
    [group] = elbv2.describe_target_groups(TargetGroupArns=[arn])["TargetGroups"]
    targets = elbv2.describe_target_health(TargetGroupArn=arn)["TargetHealthDescriptions"]
    protocol, path = group["HealthCheckProtocol"], group.get("HealthCheckPath", "")
    return {
        "port": listener["Port"],
        "node_port": group["Port"],
        "health_check": f"{protocol}:{group['HealthCheckPort']}{path}",
        "targets": [it["Target"]["Id"] for it in targets],
    }


def network(described):
    listeners = elbv2.describe_listeners(LoadBalancerArn=described["LoadBalancerArn"])["Listeners"]
    subnets = [zone["SubnetId"] for zone in described["AvailabilityZones"]]
    return load_balancer(described, "network", subnets, [network_listener(it) for it in listeners])


def security_group(described):
    rules = [
        {
            "protocol": it["IpProtocol"],
            "ports": [it["FromPort"], it["ToPort"]] if "FromPort" in it else None,
            "source": source.get("CidrIp") or source["GroupId"],
        }
        for it in described["IpPermissions"]
        for source in it["IpRanges"] + it["UserIdGroupPairs"]
    ]
    return {"name": described["GroupName"], "rules": rules}


def inventory():
    """The JSON form of the harness's `Inventory`."""
    classics = elb.describe_load_balancers()["LoadBalancerDescriptions"]
    networks = elbv2.describe_load_balancers()["LoadBalancers"]
    target_groups = elbv2.describe_target_groups()["TargetGroups"]
    groups = ec2.describe_security_groups()["SecurityGroups"]
    return {
        "load_balancers": [*map(classic, classics), *map(network, networks)],
        "target_groups": [it["TargetGroupName"] for it in target_groups],
        "groups": {it["GroupId"]: security_group(it) for it in groups},
        "instances": {
            it["InstanceId"]: [group["GroupId"] for group in it["SecurityGroups"]]
            for reservation in ec2.describe_instances()["Reservations"]
            for it in reservation["Instances"]
        },
    }


def calls():
    """The access key and action of each call in moto's recording."""
    found = []
    with open("moto_recording") as recording:
        for call in map(json.loads, recording):
            body = base64.b64decode(call["body"]).decode() if call["body_encoded"] else call["body"]
            key = re.search("Credential=([^/]+)", call["headers"]["Authorization"])[1]
            found.append((key, re.search(r"(?:^|&)Action=(\w+)", body)[1]))
    return found


json.dump({"furnish": furnish, "inventory": inventory, "calls": calls}[task](), sys.stdout)
